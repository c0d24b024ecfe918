# Sourced by the other scripts. `prepare_environment [EXTRA...]` installs the project in .venv, from
# wheels only and at the versions in constraints.txt, and puts it on the PATH. It prints to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python_version=$(<"$root/.python-version")

# Print the path of the interpreter $1 if it has the required version. Ray has no wheel for a
# free-threaded build. PYENV_DIR makes the shims of pyenv read our .python-version.
check_python() {
    PYENV_DIR=$root "$1" -I -c '
import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1] or "t" in sys.abiflags:
    sys.exit(1)
print(sys.executable)' "$python_version" 2>/dev/null
}

find_python() {
    if [[ -n ${PYTHON:-} ]]; then
        check_python "$PYTHON" && return
        echo "PYTHON=$PYTHON is not Python $python_version; correct it or unset it." >&2
        return 1
    fi
    check_python "python$python_version" || check_python python3 ||
        check_python "$(uv python find --system "$python_version" 2>/dev/null)" && return
    echo "Python $python_version was not found, and Ray has no wheel for a later version." \
        "Install it, for example with \`uv python install $python_version\` or" \
        "\`pyenv install $python_version\`, or set PYTHON to its path." >&2
    return 1
}

# Create .venv with pip, for the user's own packages, and with uv unless that is on the PATH.
create_venv() {
    local python
    python=$(find_python) || return
    # The interpreter may be that of the stale .venv, which is about to be removed.
    python=$("$python" -I -c 'import os, sys; print(os.path.realpath(sys.executable))')
    echo "Creating $venv with $python." >&2
    rm -rf "$venv"
    hash -r
    if command -v uv >/dev/null; then
        uv venv --quiet --seed --python "$python" "$venv"
    else
        "$python" -m venv "$venv"
    fi >&2 || return
    echo "$root" >"$venv/project-root"
}

run_uv() {
    if command -v uv >/dev/null; then
        uv "$@"
        return
    fi
    "$venv/bin/python" -m pip install --quiet --only-binary :all: \
        --constraint "$root/constraints.txt" uv && "$venv/bin/uv" "$@"
}

prepare_environment() {
    local extra checksum stamps=() extras=
    # A moved .venv is stale too: its scripts name their interpreter by an absolute path.
    if [[ $(cat "$venv/project-root" 2>/dev/null) != "$root" ]] ||
        ! check_python "$venv/bin/python" >/dev/null; then
        create_venv
    fi
    export PATH=$venv/bin:$PATH
    checksum=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    for extra in "" "$@"; do
        [[ $(cat "$venv/installed$extra" 2>/dev/null) == "$checksum" ]] && continue
        stamps+=("$venv/installed$extra")
        extras+=${extra:+${extras:+,}$extra}
    done
    ((${#stamps[@]})) || return 0
    echo "Installing lrtrain${extras:+[$extras]} in $venv." >&2
    # uv splits a path of constraints at spaces, so the path is relative.
    (cd "$root" && run_uv pip install --quiet --python "$venv" --only-binary :all: \
        --compile-bytecode --constraint constraints.txt --editable ".${extras:+[$extras]}") >&2
    echo "$checksum" | tee "${stamps[@]}" >/dev/null
}
