#!/bin/sh
# Adds the tools and agents to a fresh Debian. It runs as root in the new tree, with the files of debian.py in /tmp.
set -eu
export HOME=/tmp/home MAMBA_ROOT_PREFIX=/tmp/home/mamba PATH=/opt/tools/bin:/usr/sbin:/usr/bin LC_ALL=C.UTF-8
export SSL_CERT_FILE=/tmp/trusted.pem NODE_EXTRA_CA_CERTS=/tmp/trusted.pem
mkdir "$HOME"

echo "I: installing Zellij and Node"
chmod +x /tmp/micromamba
/tmp/micromamba create --yes --ssl-verify /tmp/trusted.pem --prefix /opt/tools --channel conda-forge zellij=0.43 nodejs=24

echo "I: installing the agents"
npm install --global --prefix /usr/local --ignore-scripts --no-audit --no-fund --loglevel=error \
  @anthropic-ai/claude-code @openai/codex @google/gemini-cli
# Only Claude Code needs its install script, which puts its program in place.
(cd /usr/local/lib/node_modules/@anthropic-ai/claude-code && npm run --silent --if-present postinstall)
# The prefix has its own curl and openssl too, which must not hide Debian's.
for name in node npm npx zellij; do ln -s "/opt/tools/bin/$name" /usr/local/bin; done
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
for name in git zellij direnv python3 node claude codex gemini; do
  version=$("$name" --version)
  echo "$name $version"
done > /tmp/versions

echo "I: setting up the system"
kernel=$(ls /lib/modules)
mktirfs -o "/boot/initrd.img-$kernel" -m no -M no --include-modules=virtio_mmio,virtio_blk,squashfs "$kernel"
rm -rf "$HOME" /tmp/micromamba /tmp/trusted.pem
