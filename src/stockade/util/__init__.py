"""What every layer shares: errors, the Plan, the Result, paths and folders."""
