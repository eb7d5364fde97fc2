package ids

import (
	"os"
	"sync"
)

// PerUser is sync.OnceValues for a result that depends on who the caller is. It calls f again
// after the process has changed its ids, as a server does when it gives up root.
func PerUser[T any](f func() (T, error)) func() (T, error) {
	var byUser sync.Map
	return func() (T, error) {
		once, _ := byUser.LoadOrStore([2]int{os.Geteuid(), os.Getegid()}, sync.OnceValues(f))
		return once.(func() (T, error))()
	}
}
