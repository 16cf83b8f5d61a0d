"""The errors that stepwatch raises on purpose."""


class StepwatchError(Exception):
    """Something that the user can put right. The message names the cause."""


class BadArgumentError(StepwatchError, ValueError):
    """An argument or setting has a value that cannot be used."""


class DeviceUnavailableError(StepwatchError):
    """The device that was asked for is not here."""
