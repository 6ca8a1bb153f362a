"""What runs in the guest. The host never imports these: it copies them in."""
