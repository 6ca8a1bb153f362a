"""The library in a program that gevent has patched."""

import sys

import pytest
from support import bare, git, ok

PATCH = "from gevent import monkey; monkey.patch_all({})\n"
IMPORT = "import stockade; stockade.run(['true'], policy=stockade.Policy.profile('project'))\n"
WORK = """
import gevent, resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
policy = stockade.Policy.profile("project").extend(tier=sys.argv[1])
# Each ends only once all have started. The pack makes Stockade run the host's git, while it holds a lock.
script = '''touch met/$0; until [ $(ls met | wc -l) = 6 ]; do sleep 0.05; done
    commit=$(git commit-tree -m $0 HEAD^{tree}); echo $commit | git pack-objects -q .git/objects/pack/pack > /dev/null
    git branch b$0 $commit; cat'''
def one(number, run):
    done = run(["sh", "-c", script, str(number)], input="x" * 200_000, capture_output=True, text=True, timeout=60)
    assert (done.returncode, len(done.stdout)) == (0, 200_000), done.stderr
with stockade.Sandbox(policy.extend(host=["example.com"])) as box:
    ways = [box.run, lambda *args, **options: stockade.run(*args, policy=policy, **options)] * 3
    gevent.joinall([gevent.spawn(one, *each) for each in enumerate(ways)], raise_error=True)
    process = box.popen(["sh", "-c", "git branch live; sleep 600"], stdout=subprocess.PIPE)
    while not subprocess.check_output(["git", "branch", "--list", "live"]): gevent.sleep(0.05)
    process.kill()
    assert process.communicate() == (b"", None)
    with gevent.Timeout(0.2, False): box.run(["sleep", "600"])
    gevent.spawn_later(0.2, box.close)
    try: box.run(["sleep", "600"], capture_output=True)
    except stockade.StockadeError as error: print(error)
"""


@pytest.mark.parametrize(
    "start",
    [PATCH.format("") + IMPORT, IMPORT + PATCH.format(""), PATCH.format("thread=False") + IMPORT],
    ids=["patched first", "patched later", "real threads"],
)
def test_greenlets_run_commands_at_once_in_a_repository(world, tier, repo, start):
    for folder in "met", *(f"many/{number}" for number in range(400)):
        (repo / folder).mkdir(parents=True)
    done = bare([sys.executable, "-c", start + WORK, tier], timeout=60)
    assert ("was closed" in ok(done), done.stderr) == (True, "")
    assert len(git("branch", "--list", "b*").split()) == 6
