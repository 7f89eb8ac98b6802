package models

import (
	"context"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

const (
	pieceLength   = 1024 // the most tokens of a sequence that go through the model at once, which bounds memory
	shortestPiece = 8    // of several tokens; fewer would take as long
)

// A Decoder feeds a batch of sequences through a model bit by bit, keeping their state in variables
// that its compiled passes update in place. Each row of the batch may rest, or be given to another
// sequence, while the others go on. A decoder belongs to one goroutine; a model may have many.
type Decoder struct {
	model *LanguageModel
	batch int
	state nn.StateVars
	names []string // of the state's tensors, in the order that getRow and putRows pass them

	advance, losses, getRow, putRows func(*kiln.Scope, ...*kiln.Tensor) []*kiln.Tensor
}

// NewDecoder returns a decoder at the start of batch sequences.
func (m *LanguageModel) NewDecoder(batch int) *Decoder {
	if batch < 1 {
		panic(kiln.Errorf("LanguageModel.NewDecoder", "the batch is %d, but must be at least 1", batch))
	}
	return m.decoderOf(batch, m.ZeroState(batch))
}

func (m *LanguageModel) decoderOf(batch int, state nn.State) *Decoder {
	d := &Decoder{model: m, batch: batch, state: nn.NewStateVars(state)}
	d.names = slices.Sorted(maps.Keys(d.state))
	d.advance = kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		return []*kiln.Tensor{d.consume(s, in[0], in[1])}
	})
	d.losses = kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		length := in[0].Dim(1)
		logits, next := m.Forward(s, in[0].Slice(1, 0, length-1), d.state.Get(s), nn.Layout{})
		d.state.Set(s, next)
		return []*kiln.Tensor{nn.CrossEntropy(logits, in[0].Slice(1, 1, length))}
	})
	d.getRow = kiln.Compile(func(s *kiln.Scope, row ...*kiln.Tensor) (tensors []*kiln.Tensor) {
		for _, name := range d.names {
			tensors = append(tensors, s.Get(d.state[name]).Take(0, row[0].Reshape(1)))
		}
		return tensors
	})
	d.putRows = kiln.Compile(func(s *kiln.Scope, in ...*kiln.Tensor) []*kiln.Tensor {
		for i, name := range d.names {
			v := d.state[name]
			s.Set(v, s.Get(v).Put(0, in[0], in[1+i].Cast(v.DType())))
		}
		return nil
	})
	return d
}

// consume takes tokens [B] or [B, T], of which each row has lengths [B] if that is not nil, and returns
// the logits after each row's last.
func (d *Decoder) consume(s *kiln.Scope, tokens, lengths *kiln.Tensor) *kiln.Tensor {
	if tokens.Rank() == 1 {
		tokens = tokens.ExpandDims(1)
	}
	var layout nn.Layout
	if lengths != nil {
		layout.Mask = kiln.Arange(kiln.I32, tokens.Dim(1)).Less(lengths.ExpandDims(1))
	}
	tokens, layout, _ = compactTokens("Decoder", tokens, 1, layout)
	x, next := d.model.Encode(s, tokens, d.state.Get(s), layout)
	d.state.Set(s, next)
	if lengths == nil {
		return d.model.Logits(s, x.Index(1, -1))
	}
	// A sum picks the last token, since an index that might be bad would keep the state from being overwritten.
	isLast := kiln.Arange(kiln.I32, tokens.Dim(1)).Equal(lengths.Sub(1).ExpandDims(1))
	return d.model.Logits(s, kiln.Where(isLast.ExpandDims(2), x, 0).Sum(1))
}

// Prefill consumes tokens [B, T] and returns the logits [B, V] of the token after them.
func (d *Decoder) Prefill(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
	d.check("Decoder.Prefill", tokens, 2)
	return d.advance(s, tokens, nil)[0]
}

// Step consumes tokens [B] and returns the logits [B, V] of the token after them.
func (d *Decoder) Step(s *kiln.Scope, tokens *kiln.Tensor) *kiln.Tensor {
	d.check("Decoder.Step", tokens, 1)
	return d.advance(s, tokens, nil)[0]
}

func (d *Decoder) check(op string, tokens *kiln.Tensor, rank int) {
	switch {
	case tokens == nil:
		panic(kiln.Errorf(op, "the tokens are nil"))
	case tokens.Rank() != rank || tokens.Dim(0) != d.batch:
		panic(kiln.Errorf(op, "the tokens have shape %v, want %d axes of which the first is the decoder's batch size %d", tokens.Shape(), rank, d.batch))
	}
}

// Feed consumes any number of tokens for each row, in bounded memory, and returns the logits [B, V] of
// the token after each row's last. A row with none rests: its state stays, and its logits mean nothing.
// Rows are padded to a few lengths, so that prompts of all lengths share a few plans.
func (d *Decoder) Feed(s *kiln.Scope, rows ...[]int32) *kiln.Tensor {
	const op = "Decoder.Feed"
	if len(rows) != d.batch {
		panic(kiln.Errorf(op, "got %d rows for a decoder of batch size %d", len(rows), d.batch))
	}
	for i, row := range rows {
		if err := d.model.checkTokens(row, 0); err != nil {
			panic(kiln.Errorf(op, "row %d: %v", i, err))
		}
	}
	logits, _ := d.feed(context.Background(), s, rows) // only the context makes errors
	return logits
}

func (d *Decoder) feed(ctx context.Context, s *kiln.Scope, rows [][]int32) (logits *kiln.Tensor, err error) {
	longest := 1
	for _, row := range rows {
		longest = max(longest, len(row))
	}
	for from := 0; from < longest; from += pieceLength {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		length := min(pieceLength, longest-from)
		if length > 1 {
			length = coarsely(max(length, shortestPiece))
		}
		tokens, lengths := padded(rows, from, length)
		latest := d.advance(s, tokens, lengths)[0]
		if logits != nil && lengths != nil {
			latest = kiln.Where(lengths.Greater(0).ExpandDims(1), latest, logits)
		}
		logits = latest
	}
	return logits, nil
}

// coarsely rounds a size up to one of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, so that few plans serve all.
func coarsely(n int) int { return roundUp(n, 1<<max(bits.Len(uint(n))-2, 0)) }

// padded returns a piece [B, length] of the rows, and their lengths in it, or nil if each has one token.
func padded(rows [][]int32, from, length int) (tokens, lengths *kiln.Tensor) {
	ids, counts := make([]int32, len(rows)*length), make([]int32, len(rows))
	for i, row := range rows {
		counts[i] = int32(copy(ids[i*length:][:length], row[min(from, len(row)):]))
	}
	if length > 1 || slices.Min(counts) == 0 {
		lengths = kiln.FromSlice(counts)
	}
	return kiln.FromSlice(ids, len(rows), length), lengths
}

// State returns a copy of one row's state, as that of a batch of one.
func (d *Decoder) State(s *kiln.Scope, row int) nn.State {
	state := nn.State{}
	for i, t := range d.getRow(s, d.index("Decoder.State", row, 1)) {
		state[d.names[i]] = t
	}
	return state
}

// SetState gives a row to another sequence: to a new one if the state is nil. The state of a batch of
// several fills as many rows, from this one on.
func (d *Decoder) SetState(s *kiln.Scope, row int, state nn.State) {
	const op = "Decoder.SetState"
	if state == nil {
		state = d.model.ZeroState(1)
	}
	count := batchOf(op, state)
	state.Check(op, d.model.ZeroState(count))
	in := []*kiln.Tensor{d.index(op, row, count)}
	for _, name := range d.names {
		in = append(in, state[name])
	}
	d.putRows(s, in...)
}

func (d *Decoder) index(op string, row, count int) *kiln.Tensor {
	if row < 0 || row > d.batch-count {
		panic(kiln.Errorf(op, "rows %d to %d are not in a decoder of batch size %d", row, row+count-1, d.batch))
	}
	return kiln.FromSlice([]int32{int32(row)}).Reshape()
}

// checkTokens checks ids that begin at the given position of their sequence.
func (m *LanguageModel) checkTokens(ids []int32, position int) error {
	vocabulary, _ := m.config.Limits()
	for i, id := range ids {
		if id < 0 || int(id) >= vocabulary {
			return fmt.Errorf("token id %d at position %d is out of range for a vocabulary of %d", id, position+i, vocabulary)
		}
	}
	return nil
}
