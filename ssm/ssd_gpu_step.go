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

// readOut advances the state, and returns the subgroup's rows of yᵀ.
func (t *gpuScanTask) readOut(decays, valuesT, keys, queries kernel.Matrix) *kernel.Tile {
	d, b, c := t.decaysOf(decays, t.ownHead), keys, queries
	if t.direction == toEarlier {
		b, c = c, b
	}
	if t.inTeams() {
		t.buildMixerInBands(decays, b, c)
	} else {
		t.buildMixerInQuarters(decays, b, c)
	}
	y := t.k.NewTile(t.dtype, side, t.chunk)
	y.AddTeamProduct(t.h, queries.T())
	t.advance(d, valuesT, keys)
	y.Set(func(e kernel.Element) kernel.Value { return y.At(e).Mul(d.at(t.reads, e.Column)) })
	t.k.Barrier()
	t.mix(y, valuesT)
	if t.in.d != nil {
		x := valuesT.Tile()
		y.Set(func(e kernel.Element) kernel.Value { return x.At(e).MulAdd(t.skip, y.At(e)) })
	}
	return y
}

// buildMixerInQuarters deals out the three quarters of M that are not all zero.
func (t *gpuScanTask) buildMixerInQuarters(decays, b, c kernel.Matrix) {
	const quarters = 3
	k, half := t.k, t.chunk/2
	k.For(0, ceilDiv(quarters, t.subgroups()), func(round kernel.Value) {
		quarter := round.Mul(t.subgroups()).Add(t.subgroup)
		k.If(quarter.Less(quarters), func() {
			top, left := quarter.Min(1).Mul(half), quarter.Div(2).Min(1).Mul(half)
			s := k.NewTile(t.dtype, half, half)
			s.AddProduct(c.Slice(top, 0, half, t.paddedSize), b.Slice(left, 0, half, t.paddedSize).T())
			t.storeMixers(decays, s, top, left)
		})
	})
}

// buildMixerInBands gives each team some columns of M, and each of its subgroups 16 rows.
func (t *gpuScanTask) buildMixerInBands(decays, b, c kernel.Matrix) {
	teams := t.subgroups() / kernel.TeamSubgroups
	place, columns := t.subgroup.Unravel(teams, kernel.TeamSubgroups), t.chunk/teams
	top, left, s := place[1].Mul(side), place[0].Mul(columns), t.k.NewTile(t.dtype, side, columns)
	s.AddTeamProduct(c.Slice(top, 0, side, t.paddedSize), b.Slice(left, 0, columns, t.paddedSize).T())
	t.storeMixers(decays, s, top, left)
}

// storeMixers makes a part of each head's M from that of S. It leaves out D, which it would round.
func (t *gpuScanTask) storeMixers(decays kernel.Matrix, s *kernel.Tile, top, left kernel.Value) {
	rows, columns := s.Extents()
	for head := range t.taskHeads {
		d, m := t.decaysOf(decays, t.k.Int(head)), t.k.NewTile(t.dtype, rows, columns)
		m.Set(func(e kernel.Element) kernel.Value {
			i, j := e.Row.Add(top), e.Column.Add(left)
			dt, lambda := d.at(rowDt, j), d.lambda(i, j)
			if t.in.ownDt != nil {
				same := sameToken(i, j, t.rank)
				dt, lambda = same.Select(d.at(rowOwnDt, i), dt), same.Select(1, lambda)
			}
			return s.At(e).Mul(dt).Mul(lambda)
		})
		m.Store(t.m.Slice(top.Add(head*t.chunk), left, rows, columns))
	}
}

// mix adds valuesT·Mᵀ to y, or valuesT·M toward earlier tokens.
func (t *gpuScanTask) mix(y *kernel.Tile, valuesT kernel.Matrix) {
	half, m := t.chunk/2, t.m.Slice(t.ownHead.Mul(t.chunk), 0, t.chunk, t.chunk)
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
	t.h.Set(func(e kernel.Element) kernel.Value { return t.h.At(e).Mul(decay) })
	t.h.AddTeamProduct(weighted, keys)
}
