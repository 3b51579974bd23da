package cli

import (
	"strings"

	"github.com/xrash/smetrics"
)

// didYouMean names the closest of the known words in a sentence that ends with a space, or returns "" if none is close.
func didYouMean(prefix, given string, known []string) string {
	const closeEnough, longestWord = 0.8, 100
	given = strings.ToLower(strings.ReplaceAll(strings.TrimLeft(given[:min(len(given), longestWord)], "-"), "_", "-"))
	best, bestScore := "", closeEnough
	for _, word := range known {
		score := smetrics.JaroWinkler(given, word, 0.7, 4)
		// That measure is harsh on very short words.
		if smetrics.WagnerFischer(given, word, 1, 1, 1) == 1 {
			score = max(score, closeEnough+0.01)
		}
		if score > bestScore {
			best, bestScore = word, score
		}
	}
	if best == "" {
		return ""
	}
	return "Did you mean " + prefix + best + "? "
}
