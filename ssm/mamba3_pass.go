package ssm

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// mamba3Pass is one call of Mamba3.Forward. With v for x in each rank and k and q
// for a head's B and C, the trapezoidal rule takes each token in two parts:
//
//	h[t] = α[t]·(h[t-1] + η[t]·Σ v[t-1]⊗k[t-1]) + γ[t]·Σ v[t]⊗k[t]
//	y[t] = h[t]·q[t] + D·v[t]
type mamba3Pass struct {
	*Mamba3
	scope         *kiln.Scope
	layout        nn.Layout
	wide          kiln.DType
	before, after nn.State // the first is empty at the start of a sequence

	dt, logAlpha, gamma, eta *kiln.Tensor // [B, T, H]
}

func (p *mamba3Pass) discretise(step, rate, mix *kiln.Tensor) {
	dt := step.Cast(p.wide).Add(p.scope.Get(p.DtBias).Cast(p.wide)).Softplus()
	p.dt, p.logAlpha = applyLayout(p.layout, dt, dt.Mul(p.config.decayRate(rate.Cast(p.wide))).Neg())
	p.gamma, p.eta = mix.Cast(p.wide).Sigmoid().Mul(p.dt), mix.Cast(p.wide).Neg().Sigmoid().Mul(p.dt)
	if p.layout.Starts != nil {
		p.eta = kiln.Where(p.layout.Starts.ExpandDims(2), 0, p.eta)
	}
}

// rotate adds the rotation that θ [B, T, *] asks for to the keys. Padding has
// no step size, so the last position of a row has its last token's rotation.
func (p *mamba3Pass) rotate(keys headKeys, theta *kiln.Tensor) headKeys {
	c, first := p.config, p.before["angle"]
	switch {
	case c.Quaternion:
		one, batch := kiln.Arange(kiln.I32, 4).Equal(0).Cast(p.wide), theta.Dim(0)
		if first = one.BroadcastTo(batch, c.heads(), c.rotations(), 4); len(p.before) > 0 {
			first = first.Add(p.before["quaternion"])
		}
		q := orientations(withLastAxes(theta, 1, c.heads(), c.rotations(), 3), p.dt.Mul(c.RotationRange), p.layout.Starts, first)
		p.after["quaternion"], keys = q.Index(1, -1).Sub(one), keys.spelledOut()
		keys.b, keys.c = orient(keys.b, q), orient(keys.c, q)
	case c.rotations() > 0:
		if first != nil {
			first = first.Div(math.Pi)
		}
		keys.angle = sumAngles(theta.Tanh().Mul(c.RotationRange), p.dt, p.layout.Starts, first)
		p.after["angle"] = keys.angle.Index(1, -1).Mul(math.Pi)
	}
	return keys
}

// remember keeps the k and x of each row's last token, or the old ones if it has none.
func (p *mamba3Pass) remember(x *kiln.Tensor, keys headKeys) {
	keys.b = p.lastToken(keys.b)
	if keys.c = keys.b; keys.angle != nil {
		keys.angle = keys.angle.Slice(1, x.Dim(1)-1, x.Dim(1))
	}
	p.after["k"], p.after["v"] = keys.spelledOut().b.Squeeze(1).Cast(p.wide), p.lastToken(x).Squeeze(1).Cast(p.wide)
	if p.layout.Mask == nil {
		return
	}
	for _, name := range []string{"k", "v"} {
		last, old := p.after[name], kiln.Operand(0)
		if len(p.before) > 0 {
			old = p.before[name]
		}
		p.after[name] = whereTokens(p.layout.Mask.Slice(1, 0, 1), last, old)
	}
}

// lastToken returns [B, 1, ...] of t [B, T, ...].
func (p *mamba3Pass) lastToken(t *kiln.Tensor) *kiln.Tensor {
	length := t.Dim(1)
	if p.layout.Mask == nil || length == 1 {
		return t.Slice(1, length-1, length)
	}
	// A sum picks it, since an index that might be bad would keep states from being updated in place.
	isLast := kiln.Arange(kiln.I32, length).Equal(p.layout.Lengths().Sub(1).ExpandDims(1))
	return whereTokens(isLast, t, 0).Sum(1).ExpandDims(1)
}

// whereTokens is Where for a condition on the leading axes of a.
func whereTokens(condition, a *kiln.Tensor, b kiln.Operand) *kiln.Tensor {
	for condition.Rank() < a.Rank() {
		condition = condition.ExpandDims(-1)
	}
	return kiln.Where(condition, a, b)
}

// values returns v [B, T, R, H, P] for x [B, T, H, P].
func (p *mamba3Pass) values(x *kiln.Tensor) *kiln.Tensor {
	if p.MimoX == nil {
		return x.ExpandDims(2)
	}
	v := kiln.Apply(spreadOp{}, withLastAxes(x, 2, p.config.inner()), p.byRank(p.scope, p.MimoX))[0]
	return withLastAxes(v, 1, x.Dim(2), x.Dim(3))
}

// singleSSD lets each token write both of its parts at once, and leave the second
// out of its own output. The last token's second part is left to the next call.
func (p *mamba3Pass) singleSSD(x *kiln.Tensor, keys headKeys) (y *kiln.Tensor) {
	call := ssdCall{x: p.values(x), dt: p.gamma, logDecay: p.logAlpha, keys: keys, d: p.scope.Get(p.D), state: p.before["ssm"]}
	if length := x.Dim(1); length > 1 {
		call.dt, call.ownDt = p.gamma.Add(p.eta.Slice(1, 1, length).Pad(1, 0, 1)), p.gamma
	}
	if len(p.before) > 0 {
		// Rank by rank this is elementwise, and so happens as the scan loads the state.
		v := p.values(p.before["v"].ExpandDims(1)).Squeeze(1).Mul(p.eta.Slice(1, 0, 1).ExpandDims(3))
		for r := range p.config.rank() {
			call.state = v.Index(1, r).ExpandDims(3).MulAdd(p.before["k"].Index(1, r).ExpandDims(2), call.state)
		}
	}
	y, p.after["ssm"] = call.run()
	return y
}

// doubleSSD scans each of the two parts by itself.
func (p *mamba3Pass) doubleSSD(x *kiln.Tensor, keys headKeys) *kiln.Tensor {
	previous := func(t *kiln.Tensor, name string) *kiln.Tensor {
		earlier := t.Slice(1, 0, t.Dim(1)-1)
		if len(p.before) == 0 {
			return earlier.Pad(1, 1, 0)
		}
		return kiln.Concat(1, p.before[name].ExpandDims(1).Cast(t.DType()), earlier)
	}
	y, h := ssdCall{x: p.values(x), dt: p.gamma, logDecay: p.logAlpha, keys: keys, d: p.scope.Get(p.D), state: p.before["ssm"]}.run()
	keys.b = previous(keys.b, "k")
	laterY, laterH := ssdCall{x: p.values(previous(x, "v")), dt: p.eta.Mul(p.logAlpha.Exp()), logDecay: p.logAlpha, keys: keys}.run()
	p.after["ssm"] = h.Add(laterH)
	return y.Add(laterY)
}
