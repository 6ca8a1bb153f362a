"""From a policy's rights to Landlock rules, a mount table and a system call filter. Pure."""
