"""The errors that stepwatch raises on purpose."""


class StepwatchError(Exception):
    """Something that the user can put right. The message names the cause."""


class BadArgumentError(StepwatchError, ValueError):
    """An argument or setting has a value that cannot be used."""


class DeviceUnavailableError(StepwatchError):
    """The device that was asked for is not here."""


class LostWorkError(StepwatchError):
    """A submission was dropped or the device was lost. Steps 1 to `last_step` did run."""

    def __init__(self, message: str, last_step: int = 0) -> None:
        super().__init__(message)
        self.last_step = last_step


class BadFileError(StepwatchError):
    """A file cannot be read, or is not what it should be. The message names the place."""


class KernelError(StepwatchError):
    """A simulated kernel is malformed, or raised. The message names the source line."""
