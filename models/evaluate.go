package models

import (
	"fmt"
	"iter"
	"math"

	"github.com/kiln/kiln"
)

// Evaluate returns the mean next-token loss, in nats, over the runs of ids taken as one sequence, and
// the number of tokens predicted, which is all but the first. Memory does not grow with the length.
// A model with a limited context starts afresh each time that it is full.
func (m *LanguageModel) Evaluate(s *kiln.Scope, runs iter.Seq2[[]int32, error]) (loss float64, predicted int, err error) {
	e := evaluation{model: m, scope: s}
	_, e.context = m.config.Limits()
	for run, err := range runs {
		if err == nil {
			err = m.checkTokens(run, e.predicted+len(e.pending))
		}
		e.pending = append(e.pending, run...)
		// Scoring waits for a whole context, so that a shorter text gets caches of its own size.
		for err == nil && len(e.pending) > e.nextPiece() && e.predicted+len(e.pending) > e.context {
			err = e.score(e.nextPiece())
		}
		if err != nil {
			return 0, 0, err
		}
	}
	for len(e.pending) > 1 {
		if err := e.score(min(len(e.pending)-1, e.nextPiece())); err != nil {
			return 0, 0, err
		}
	}
	switch {
	case e.predicted == 0:
		return 0, 0, fmt.Errorf("a loss needs at least 2 tokens, got %d", len(e.pending))
	case math.IsNaN(e.sum) || math.IsInf(e.sum, 0):
		return 0, 0, fmt.Errorf("the loss is %v", e.sum)
	}
	return e.sum / float64(e.predicted), e.predicted, nil
}

type evaluation struct {
	model     *LanguageModel
	scope     *kiln.Scope
	context   int
	decoder   *Decoder
	pending   []int32 // from the last token that has been predicted, or the first of all
	predicted int
	sum       float64
}

// nextPiece returns how many tokens to predict at once.
func (e *evaluation) nextPiece() int {
	if e.context == 0 {
		return pieceLength
	}
	return min(pieceLength, e.context-e.predicted%e.context)
}

func (e *evaluation) score(count int) error {
	return kiln.Try(func() {
		if e.decoder == nil {
			e.decoder = e.model.decoderOf(1, e.model.ZeroState(1).WithCapacity(capacityFor(len(e.pending), e.context)))
		} else if e.context > 0 && e.predicted%e.context == 0 {
			e.decoder.SetState(e.scope, 0, nil)
		}
		for _, loss := range kiln.Values[float64](e.decoder.losses(e.scope, kiln.FromSlice(e.pending[:count+1], 1, count+1))[0]) {
			e.sum += loss
		}
		e.predicted, e.pending = e.predicted+count, e.pending[count:]
	})
}
