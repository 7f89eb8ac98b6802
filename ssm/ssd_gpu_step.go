package ssm

import "github.com/kiln/kiln/kernel"

// What a scan does with one chunk.

// decaysOf returns one head's part of the task's decays.
func (t *gpuScanTask) decaysOf(all kernel.Matrix, head kernel.Value) gpuDecays {
	rows := t.decays.Dim(2)
	return gpuDecays{t.gpuPlan, all.Slice(head.Mul(rows), 0, rows, t.chunk)}
}

// inTeams reports whether teams share the products, which then run in the background.
func (t *gpuScanTask) inTeams() bool {
	return t.k.HasTeams() && t.chunk == kernel.TeamSubgroups*side && t.subgroups()%kernel.TeamSubgroups == 0
}

// readOut advances the state, and returns the subgroup's rows of yᵀ. Scores is S, if it was prepared.
func (t *gpuScanTask) readOut(decays, valuesT, keys, queries, scores kernel.Matrix) *kernel.Tile {
	d, b, c := t.decaysOf(decays, t.ownHead), keys, queries
	if t.direction == toEarlier {
		b, c = c, b
	}
	if t.inTeams() {
		t.buildMixerInBands(decays, b, c)
	} else {
		t.buildMixerInQuarters(decays, b, c, scores)
	}
	y := t.k.NewTile(t.dtype, side, t.chunk)
	if t.prepared != nil {
		t.readPreparedKeys(y, queries)
	} else {
		y.AddTeamProduct(t.h, queries.T())
	}
	t.advance(d, valuesT, keys)
	y.Set(func(e kernel.Element) kernel.Value { return y.At(e).Mul(d.at(t.reads, e.Column)) })
	t.k.Barrier()
	for _, m := range t.m {
		t.mix(y, valuesT, m.Slice(t.ownHead.Mul(t.chunk), 0, t.chunk, t.chunk))
	}
	if t.in.d != nil {
		x := valuesT.Tile()
		y.Set(func(e kernel.Element) kernel.Value { return x.At(e).MulAdd(t.skip, y.At(e)) })
	}
	return y
}

// buildMixerInQuarters deals out the three quarters of M that are not all zero.
func (t *gpuScanTask) buildMixerInQuarters(decays, b, c, scores kernel.Matrix) {
	const quarters = 3
	k, half := t.k, t.chunk/2
	k.For(0, ceilDiv(quarters, t.subgroups()), func(round kernel.Value) {
		quarter := round.Mul(t.subgroups()).Add(t.subgroup)
		k.If(quarter.Less(quarters), func() {
			var s *kernel.Tile
			top, left := quarter.Min(1).Mul(half), quarter.Div(2).Min(1).Mul(half)
			if t.prepared != nil {
				s = scores.Slice(top, left, half, half).Tile()
			} else {
				s = t.quarterOfScores(b, c, top, left)
			}
			t.storeMixers(decays, s, func(i kernel.Value) kernel.Value { return i.Add(top) }, left)
		})
	})
}

func (p *gpuPlan) quarterOfScores(b, c kernel.Matrix, top, left kernel.Value) *kernel.Tile {
	half := p.chunk / 2
	s := p.k.NewTile(p.dtype, half, half)
	s.AddProduct(c.Slice(top, 0, half, p.paddedSize), b.Slice(left, 0, half, p.paddedSize).T())
	return s
}

// buildMixerInBands gives each team some columns of M, and each of its subgroups 8 rows
// of each half. So all of them have as little to do in the quarter that is zero.
func (t *gpuScanTask) buildMixerInBands(decays, b, c kernel.Matrix) {
	teams := t.subgroups() / kernel.TeamSubgroups
	place, columns := t.subgroup.Unravel(teams, kernel.TeamSubgroups), t.chunk/teams
	left, s := place[0].Mul(columns), t.k.NewTile(t.dtype, side, columns)
	row := func(i kernel.Value) kernel.Value { return i.Div(8).Mul(t.chunk / 2).Add(place[1].Mul(8)).Add(i.Mod(8)) }
	s.AddTeamProduct(takeRows(c, side, row), b.Slice(left, 0, columns, t.paddedSize).T())
	t.storeMixers(decays, s, row, left)
}

func takeRows(m kernel.Matrix, count int, row func(i kernel.Value) kernel.Value) kernel.Matrix {
	_, columns := m.Extents()
	return m.Rearrange(count, columns, func(i, j kernel.Value) (_, _ kernel.Value) { return row(i), j })
}

// storeMixers makes a part of each head's M from that of S. It leaves out D, which it would round.
func (t *gpuScanTask) storeMixers(decays kernel.Matrix, s *kernel.Tile, row func(i kernel.Value) kernel.Value, left kernel.Value) {
	rows, columns := s.Extents()
	for head := range t.taskHeads {
		d, m := t.decaysOf(decays, t.k.Int(head)), t.k.NewTile(t.dtype, rows, columns)
		m.Set(func(e kernel.Element) kernel.Value {
			i, j := row(e.Row), e.Column.Add(left)
			entry := j.LessEqual(i).Select(s.At(e).Mul(d.at(rowDt, j)).Mul(d.between(i, j)), 0)
			if t.in.ownDt != nil {
				entry = sameToken(i, j, t.rank).Select(s.At(e).Mul(d.at(rowOwnDt, i)), entry)
			}
			return entry
		})
		for n, term := range termsOf(m, t.operand, len(t.m)) {
			term.Store(takeRows(t.m[n].Slice(head*t.chunk, left, t.chunk, columns), rows, row))
		}
	}
}

// mix adds valuesT·Mᵀ to y, or valuesT·M toward earlier tokens.
func (t *gpuScanTask) mix(y *kernel.Tile, valuesT, m kernel.Matrix) {
	half := t.chunk / 2
	if t.direction == toLater {
		m = m.T()
	}
	if t.inTeams() && t.taskWidth%(kernel.TeamSubgroups*side) == 0 {
		y.AddTeamProduct(valuesT, m)
		return
	}
	for left := 0; left < t.chunk; left += half {
		from, depth := 0, left+half
		if t.direction == toEarlier {
			from, depth = left, t.chunk-left
		}
		y.Slice(0, left, side, half).AddProduct(valuesT.Slice(0, from, side, depth), m.Slice(from, left, depth, half))
	}
}

// advance takes the state past a chunk.
func (t *gpuScanTask) advance(d gpuDecays, valuesT, keys kernel.Matrix) {
	weighted, decay := valuesT.Tile(), d.whole()
	weighted.Set(func(e kernel.Element) kernel.Value { return weighted.At(e).Mul(d.at(t.writes, e.Column)) })
	if t.prepared != nil {
		t.writePreparedKeys(decay, weighted, keys)
		return
	}
	t.h.Set(func(e kernel.Element) kernel.Value { return t.h.At(e).Mul(decay) })
	for _, term := range termsOf(weighted, t.operand, t.writtenTerms) {
		t.h.AddTeamProduct(term, keys)
	}
}
