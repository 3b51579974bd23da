package output

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

const (
	redrawEvery = 250 * time.Millisecond
	// quietFor is the longest that a run is silent where there is no board. Some CI systems end a job that says nothing.
	quietFor = time.Minute
)

// Display is the screen that progress goes to. Lines that are written to it scroll above its board, if it has one.
type Display struct {
	// redraws is set on a terminal with room for a board.
	redraws bool
	palette palette

	mu        sync.Mutex
	screen    io.Writer
	to        io.Writer
	writtenAt time.Time
}

// NewDisplay draws a board only for a person: on a terminal, outside CI, and if the lines are not for a program.
func NewDisplay(screen io.Writer, forProgram bool, getenv func(string) string) *Display {
	d := &Display{screen: screen, to: screen, writtenAt: time.Now(), palette: palette(getenv("NO_COLOR") == "")}
	if file, isFile := screen.(*os.File); isFile && !forProgram && getenv("TERM") != "dumb" && (getenv("CI") == "" || getenv("CI") == "false") {
		width, height, err := term.GetSize(int(file.Fd()))
		d.redraws = err == nil && width >= minBoardWidth && height > maxBoardRows
	}
	return d
}

func (d *Display) Write(line []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writtenAt = time.Now()
	return d.to.Write(line)
}

// Follow shows a run until stop is called: on the board, or else by a line for say after each minute of silence.
func (d *Display) Follow(status func() upgrade.Status, say func(string)) (stop func()) {
	if d.redraws {
		return d.draw(status)
	}
	return d.Heartbeat(func() { say(heartbeat(status(), time.Now())) })
}

// Heartbeat calls beat, which must write a line, after each minute of silence until stop is first called.
func (d *Display) Heartbeat(beat func()) (stop func()) {
	d.mu.Lock()
	d.writtenAt = time.Now()
	d.mu.Unlock()
	done := make(chan struct{})
	var beating sync.WaitGroup
	beating.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(quietFor - d.silence()):
			}
			if d.silence() >= quietFor {
				beat()
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		beating.Wait()
	})
}

func (d *Display) silence() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Since(d.writtenAt)
}

// draw gives mpb one bar for the headline, with a line under it for each further row that the board may have.
func (d *Display) draw(status func() upgrade.Status) (stop func()) {
	var rows []string
	headline := mpb.BarFillerFunc(func(w io.Writer, stats decor.Statistics) error {
		// Some terminals wrap a line that fills the last column.
		rows = board{status: status(), now: time.Now(), width: stats.AvailableWidth - 1, palette: d.palette}.rows()
		_, err := io.WriteString(fromMargin{w}, rows[0])
		return err
	})
	var rest []mpb.BarFiller
	for i := 1; i < maxBoardRows; i++ {
		rest = append(rest, mpb.BarFillerFunc(func(w io.Writer, _ decor.Statistics) (err error) {
			if i < len(rows) {
				_, err = fmt.Fprintln(w, rows[i])
			}
			return err
		}))
	}
	progress := mpb.New(mpb.WithOutput(d.screen), mpb.WithRefreshRate(redrawEvery))
	bar, err := progress.Add(0, headline, mpb.BarFillerTrim(), mpb.BarBtmExtender(rest...))
	if err != nil {
		return progress.Shutdown
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.to = fromMargin{progress}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		bar.Abort(true)
		progress.Wait()
		d.to = d.screen
	}
}

// fromMargin starts each line in the first column, from which the echo of a key, such as ^C, has moved the cursor.
type fromMargin struct{ io.Writer }

func (w fromMargin) Write(line []byte) (int, error) {
	n, err := w.Writer.Write(append([]byte("\r"), line...))
	return max(0, n-1), err
}
