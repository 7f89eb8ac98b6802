version: "2"
linters:
  enable: [errorlint, misspell, unconvert, unparam, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
run:
  allow-parallel-runners: true
