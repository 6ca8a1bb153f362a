"""A file system that is small enough to fill."""

from support import bare, need, sh


def on_a_small_disk(world, folder, script):
    """Runs `script` with `folder` as a file system of 1 MB, which `fill` fills. `try` reports a Stockade's status."""
    tools = f"""mount -t tmpfs -o size=1m,nr_inodes=300 small "$1" || exit; small=$1; shift
        fill() {{ mkdir $small/fill; head -c 2M /dev/zero > $small/fill/0; (cd $small/fill; touch $(seq 300)); }} 2>&-
        try() {{ {world.launcher[-1]} "$@"; echo "=$?"; }}\n"""
    folder.mkdir(parents=True, exist_ok=True)
    done = bare(
        [need("unshare"), "--map-user=1000", "--map-group=1000", "--keep-caps", "-m", *sh(tools + script, folder)]
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
