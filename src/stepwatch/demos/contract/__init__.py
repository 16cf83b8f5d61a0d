"""What every device must do, as checks that a user can run on their own machine."""
