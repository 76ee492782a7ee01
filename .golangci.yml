version: "2"

linters:
  # gosec is left out: a codec narrows integers on purpose in most functions,
  # and its findings about that would hide every other one.
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      enabled-tags:
        - diagnostic
      disabled-tags:
        - performance
        - style
      disabled-checks:
        # Takes the formulas and wire layouts in comments for code.
        - commentedOutCode
        # Prefers shadowing err to assigning it, which is a matter of taste.
        - sloppyReassign
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allow-types-before: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
          arguments:
            - [QPS] # Here QPs is the plural of QP.
  exclusions:
    generated: strict
    rules:
      - linters: [errcheck]
        text: 'Error return value of `(.*\.)?Close` is not checked'

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/verbena-rdma/verbena

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  tests: true
  allow-parallel-runners: true
