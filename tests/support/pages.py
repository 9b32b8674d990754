"""The documentation's code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "SECURITY.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides"]


def blocks(page, language):
    """Return the page's blocks in `language`, but for those after a `<!-- not run: reason -->` comment."""
    pattern = rf"(<!-- not run: [^\n]*-->\s*)?^```{language}\n(.*?)^```"
    found = re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [code for excuse, code in found if not excuse]
