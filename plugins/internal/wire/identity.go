package wire

// CapabilityVerbs is claimed by a driver that has queue pairs.
const CapabilityVerbs = "verbs"
