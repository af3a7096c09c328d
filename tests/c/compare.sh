#!/usr/bin/env bash
# compare.sh REVISION CASES: compares the working tree's results with a git revision's, bit for bit,
# on each instruction set that both have. Emulated sets are slow, and get a fifth of the cases.
# The revision's build and listings are kept in build/compare.
set -euo pipefail
cd "$(dirname "$0")/../.."
revision=$(git rev-parse --verify "$1^{commit}")
cases=$2
threads="-pthread -ldl"
old=build/compare/$revision
new=build/compare/working
targets=(dynattn)
[ "$(uname -m)" != x86_64 ] || targets+=(dynattn_emulated)

# build_digests SOURCES BUILD OUTPUT links today's digest.c with that tree's libraries.
build_digests() {
  cmake -S "$1" -B "$2" -G Ninja -DDYNATTN_TESTS=ON -DDYNATTN_OPENMP=OFF >/dev/null
  cmake --build "$2" --target "${targets[@]}" | { grep -v '^\[\|^ninja: no work' || true; }
  mkdir -p "$3"
  (cd "$3" && ${CC:-cc} -O2 -I"$OLDPWD/$1/include" -c "$OLDPWD"/tests/c/{digest,support/draw,support/fixtures}.c)
  ${CC:-cc} "$3"/*.o -o "$3/dynattn" -L"$2/lib" -Wl,-rpath,"$PWD/$2/lib" -ldynattn -lm
  [ ${#targets[@]} = 1 ] ||
    ${CC:-cc} "$3"/*.o -o "$3/dynattn_emulated" "$2/tests/libdynattn_emulated.a" $threads -lm
}

# The revision's listings last until the cases change.
old_digests=$old/$(cat tests/c/digest.c tests/c/support/* | cksum | cut -d' ' -f1)
if [ ! -x "$old_digests/${targets[-1]}" ]; then
  mkdir -p "$old/tree"
  git archive "$revision" | tar -x -C "$old/tree"
  build_digests "$old/tree" "$old/build" "$old_digests"
fi
build_digests . build/compare/build "$new"

passed=0 failed=0
for library in "${targets[@]}"; do
  [ "$library" = dynattn ] && count=$cases || count=$(((cases + 4) / 5))
  for isa in $("$new/$library"); do
    [ "$library $isa" != "dynattn_emulated scalar" ] || continue
    if ! grep -qx "$isa" <<<"$("$old_digests/$library")"; then
      echo "$library $isa: not in $1"
      continue
    fi
    listing=$library-$isa-$count.txt
    if [ ! -f "$old_digests/$listing" ]; then
      "$old_digests/$library" "$isa" "$count" >"$old_digests/partial"
      mv "$old_digests/partial" "$old_digests/$listing"
    fi
    "$new/$library" "$isa" "$count" >"$new/$listing"
    # For each line that differs: its seed, its method and the entry points at fault.
    paste "$old_digests/$listing" "$new/$listing" | awk -F'\t' '$1 != $2 {
      n = split($1, was, " "); split($2, is, " "); line = "  seed " was[2] " " was[3] ":"
      for (i = 4; i <= n; i++) if (was[i] != is[i]) line = line " " substr(was[i], 1, index(was[i], "=") - 1)
      print line }' >"$new/differences"
    differing=$(wc -l <"$new/differences")
    echo "$library $isa: $differing of $count cases differ"
    head -n 10 "$new/differences"
    passed=$((passed + count - differing)) failed=$((failed + differing))
  done
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" -gt 0 ]
