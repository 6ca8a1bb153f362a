"""What backends on Unix systems share: pipes, the terminal and job control."""
