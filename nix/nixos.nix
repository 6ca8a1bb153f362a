# Writes /etc/stockade, which a user's own config overrides.
import ./module.nix (packages: files: {
  environment.systemPackages = packages;
  environment.etc = files;
})
