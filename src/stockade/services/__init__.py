"""What each command does, apart from parsing and printing. What it has to say or ask goes through a callback."""
