#!/bin/sh
# Builds assets/vendor/codemirror.js and its licences. Only maintainers run this, to change a version or entry.js.
# packages.txt pins every package, indirect ones too, so the same inputs give the same bytes. It needs npm.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
vendor=$here/../assets/vendor
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

cd "$work"
cp "$here/entry.js" .
xargs npm install --silent --ignore-scripts --prefix . <"$here/packages.txt"
node_modules/.bin/esbuild entry.js --bundle --minify --format=esm --outfile="$vendor/codemirror.js" \
    --banner:js="// CodeMirror 6, built by codemirror/build.sh. The licences are in LICENSES.txt."

grep -v '^esbuild@' "$here/packages.txt" | while read -r package; do
    printf '%s\n\n' "$package"
    cat "node_modules/${package%@*}/LICENSE"
    printf '\n\n'
done >"$vendor/LICENSES.txt"
