"""The complex, wideband channel of each pattern, from a pair of radios or from an analyser."""
