"""Install from a built wheel, then from a git URL, and run the README's example outside the checkout each time."""

import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0]

with tempfile.TemporaryDirectory() as temporary:
    work = Path(temporary)
    venv.create(work / "venv", with_pip=True)
    python, command = work / "venv/bin/python", work / "venv/bin/checkpoint-vault"

    def run(*arguments, cwd=work):
        return subprocess.check_output(arguments, cwd=cwd, text=True)

    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    for name, source in {"wheel": next(work.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}.items():
        run(python, "-m", "pip", "install", "--quiet", source)
        (folder := work / name).mkdir()
        assert run(python, "-c", EXAMPLE, cwd=folder) == "sk-example-123\n"
        run(command, "verify", "checkpoints", "--vault", "vault.db", "--key", "file:vault.key", cwd=folder)
        assert list(work.glob("venv/lib/*/site-packages/checkpoint_vault/py.typed"))
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "checkpoint-vault")
        print(f"Installed from {name}: the README's example runs.")
