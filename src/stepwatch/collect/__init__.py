"""Everything that runs inside or beside a measured program."""
