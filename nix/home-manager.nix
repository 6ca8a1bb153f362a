import ./module.nix (packages: files: {
  home.packages = packages;
  xdg.configFile = files;
})
