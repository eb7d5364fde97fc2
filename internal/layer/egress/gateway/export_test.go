package gateway

// SkipAddressCheck leaves g's Upstream as the only judge of addresses.
func SkipAddressCheck(g *Gateway) { g.unchecked = true }
