# Starts Docker, as the root of a guest, and builds the image `stockade` from the clone.
set -euo pipefail
[ "$(hostname)" = docker ] && [ -d /run/stockade ] || { echo "this is for the guest of scripts/test-docker" >&2; exit 1; }
unset {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY

if [ ! -e /run/docker.ready ]; then
  nft flush ruleset
  # As systemd would. Without the second, Docker would leave its AppArmor profile out.
  mount --make-rshared /
  mountpoint -q /sys/kernel/security || mount -t securityfs securityfs /sys/kernel/security
  ip address replace 203.0.113.2/32 dev lo # of the tests' servers
  setsid dockerd --dns 203.0.113.2 < /dev/null > /run/docker.log 2>&1 &
  for _ in {1..100}; do docker info &> /dev/null && break; sleep 3; done
  docker info > /dev/null || { tail /run/docker.log; exit 1; }
  touch /run/docker.ready
fi
docker info --format 'Docker {{.ServerVersion}} on Linux {{.KernelVersion}}, with {{.SecurityOptions}}'

base=debian:$(stat -c %Y /shares/files/container.tar)
docker image inspect "$base" &> /dev/null || docker import /shares/files/container.tar "$base"
image=stockade:$(cat /shares/files/clone.tar <(echo "$base") | sha256sum | cut -c-16)
if ! docker image inspect "$image" &> /dev/null; then
  echo "installing Stockade"
  name=$(docker run --detach --volume /shares/files:/files:ro --env=UV_{OFFLINE,NO_CACHE,COMPILE_BYTECODE}=1 \
    --env UV_FIND_LINKS=/files/wheels --env UV_TOOL_DIR=/opt/uv --env UV_TOOL_BIN_DIR=/usr/local/bin "$base" \
    sh -c 'mkdir /opt/clone && cd /opt/clone && tar -xf /files/clone.tar && /opt/tools/bin/uv tool install --quiet --no-index .')
  [ "$(docker wait "$name")" = 0 ] || { docker logs "$name"; exit 1; }
  docker commit "$name" "$image" > /dev/null && docker rm "$name" > /dev/null
fi
docker tag "$image" stockade
