"""Every feature, timed through each interface that users call, beside a peer or a floor."""
