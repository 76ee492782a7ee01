package wire

// MaxMistakes is how many mistakes in one device's configuration are reported.
const MaxMistakes = 32
