#!/usr/bin/env bash
# Runs pytest, with this script's arguments, in Windows Python under Wine. Everything that it installs is in .tools/windows.
# Needs micromamba, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32.
set -euo pipefail
cd "$(dirname "$0")/../.."
PYTHON=${PYTHON:-python3}
mkdir -p .tools/windows
tools=$(realpath .tools/windows)
packages=$tools/python/Lib/site-packages

if ! cmp -s pyproject.toml "$tools/pyproject.toml"; then
  rm -rf "$tools/pyproject.toml" "$tools/python"
  # Python 3.12 calls functions that Wine 8 lacks.
  micromamba create -q -y -p "$tools/python" --platform win-64 -c conda-forge python=3.11
  "$PYTHON" -m venv "$tools/pip"
  # pip judges markers for Linux, so what only Windows needs is named here.
  "$tools/pip/bin/python" -m pip install --quiet --disable-pip-version-check --upgrade --target "$packages" \
    --platform win_amd64 --python-version 3.11 --only-binary=:all: '.[test]' colorama pywin32 pywin32-ctypes tzdata
  rm -r "$packages/checkpoint_vault"
  cp pyproject.toml "$tools"
fi
echo "Z:$PWD/src" >"$packages/checkpoint_vault.pth"

export HOME=$tools/home WINEPREFIX=$tools/prefix WINEDEBUG=-all
# Microsoft's own C runtime, from beside python.exe. No debugger after a crash, and no installers or menu entries.
export WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d'
unset DISPLAY WAYLAND_DISPLAY
mkdir -p "$HOME"

# Python cannot start under Wine with its output in a file, so that is a pipe. Wine's server holds it open until killed.
{
  trap 'wineserver -k || true; wineserver -w' EXIT
  random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  if [ ! -f "$random" ]; then
    wine winecfg -v win10
    x86_64-w64-mingw32-gcc -shared -o "$random" tests/windows/bcryptprimitives.c -ladvapi32
  fi
  wine "$tools/python/python.exe" -m pytest -o tmp_path_retention_policy=failed "$@"
} </dev/null 2>&1 | cat
