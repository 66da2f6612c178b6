#!/usr/bin/env bash
# Build a folder with which a machine that has no network serves the optimising presets.
#   export/ship.sh FOLDER [atfs export's options, such as -e sd or --tensorrt]
set -euo pipefail

mkdir -p "${1:?Give a folder to build.}"
folder=$(cd "$1" && pwd)
shift

HF_HUB_CACHE="$folder/weights" ATFS_CACHE="$folder/cache" atfs export "$@"

cat > "$folder/activate" <<'END'
# Source this in bash, wherever the folder has been copied to.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export HF_HUB_CACHE="$here/weights" ATFS_CACHE="$here/cache" HF_HUB_OFFLINE=1
END
chmod -R a+rX "$folder"
echo "Copy $folder, then run: source $(basename "$folder")/activate"
