#!/bin/sh
# Builds the conformance suite into a folder, for a machine without Go:
#
#     scripts/build_conformance.sh DIR
#     KILN_TEST_DEVICES=cuda,webgpu DIR/run [test flags]
#
# The folder holds the test data too, so it can be copied anywhere.
set -eu
mkdir -p "${1:?name a folder}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."

for package in . nn ssm optim models; do
	mkdir -p "$out/$package"
	CGO_ENABLED=0 go test -c -ldflags='-s -w' -o "$out/$package/test" "./$package"
	if [ -d "$package/testdata" ]; then cp -R "$package/testdata" "$out/$package"; fi
done

cat >"$out/run" <<'END'
#!/bin/sh
status=0
for test in $(find "$(dirname "$0")" -type f -name test | sort); do
	echo "$test"
	(cd "$(dirname "$test")" && ./test "$@") || status=1
done
exit $status
END
chmod +x "$out/run"
