{
  description = "Run coding agents and untrusted commands behind a kernel-enforced wall";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs = { self, nixpkgs }: {
    packages = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: rec {
      stockade = nixpkgs.legacyPackages.${system}.callPackage ./nix/package.nix { };
      default = stockade;
    });
    nixosModules.default = ./nix/nixos.nix;
    homeModules.default = ./nix/home-manager.nix;
    homeManagerModules = self.homeModules;
  };
}
