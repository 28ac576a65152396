#!/bin/sh
# Installs the last commit from a built wheel and from a git URL, each into an environment with no
# framework, and does the main job there. Run it with the test environment's Python, which judges:
#   benchmarks/install.sh .venv/bin/python
set -eu
python=$("${1:-python3}" -c "import sys; print(sys.executable)")
top=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "$top" clone
"$python" -m pip wheel -q --no-deps -w wheels ./clone
cp clone/examples/old.py clone/examples/new.py .
rm -rf clone
"$python" -c "import old, torch; torch.save(old.Net().state_dict(), 'old.pt')"

for source in wheels/*.whl "git+file://$top"; do
    "${PYTHON:-$python}" -m venv --clear bare
    bare/bin/python -m pip install -q "$source"
    bare/bin/python -c "import importlib.util as u; assert not u.find_spec('torch')"
    bare/bin/ckptfix old.py new.py old.pt new.pt --force | tail -n 1
    "$python" - <<'END'
import new, old, torch

before, after, tokens = old.Net(), new.Net(), torch.arange(12).view(2, 6)
before.load_state_dict(torch.load("old.pt"))
after.load_state_dict(torch.load("new.pt"))
torch.testing.assert_close(after(tokens), before(tokens), atol=1e-4, rtol=1e-4)
END
    rm new.pt
    echo "ok: $source"
done
