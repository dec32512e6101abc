//go:build !linux

package main

import (
	"errors"
	"fmt"
)

func evict(string) error {
	return fmt.Errorf("%w: evicting files from the page cache needs Linux", errors.ErrUnsupported)
}
