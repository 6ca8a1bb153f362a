# What a module makes of some settings. Only `lib` is real: a package stands for itself, and a script is its text.
{ library, module, settings }:

let
  lib = import (/. + library);
  package = name: { type = "derivation"; inherit name; outPath = "/store/${name}"; };
  names = [ "coreutils" "git" "openssh" "rsync" "util-linux" "caddy" "e2fsprogs" "qemu_kvm" "squashfsTools" "virtiofsd" ];
  pkgs = lib.genAttrs names package // {
    callPackage = _: _: package "stockade";
    writeShellScriptBin = _: text: package text;
  };
  packages = lib.mkOption { type = lib.types.listOf lib.types.package; default = [ ]; };
  files = lib.mkOption { type = with lib.types; attrsOf (attrsOf str); default = { }; };
  host.options = { environment = { systemPackages = packages; etc = files; }; home.packages = packages; xdg.configFile = files; };
  inherit (lib.evalModules {
    modules = [ host (../../nix + "/${module}.nix") { programs.stockade = builtins.fromJSON settings; } ];
    specialArgs = { inherit pkgs; };
  }) config;
in
{
  packages = map (each: each.name) (config.environment.systemPackages ++ config.home.packages);
  system = config.environment.etc;
  user = config.xdg.configFile;
  workspace = config.programs.stockade.workspace;
}
