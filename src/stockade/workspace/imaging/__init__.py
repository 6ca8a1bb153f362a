"""Making a guest's image: a root file system from `debian` or an archive, fitted by `rootfs`, and then packed."""
