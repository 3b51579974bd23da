package checks

// Inspector looks up what only the checks need. It cannot write.
type Inspector interface{}
