package output

import (
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// LogOptions say where progress goes.
type LogOptions struct {
	Screen io.Writer
	// JSON writes one object a line to the screen, and Verbose adds what kops and terraform say.
	JSON, Verbose bool
	// File gets everything.
	File   io.Writer
	Redact func(string) string
}

// NewLog returns the logger for progress.
func NewLog(options LogOptions) *zap.Logger {
	level := zapcore.InfoLevel
	if options.Verbose {
		level = zapcore.DebugLevel
	}
	screen := textCore(options.Screen, level, options.Redact)
	if options.JSON {
		encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
			TimeKey: "time", LevelKey: "level", MessageKey: "message",
			EncodeTime: zapcore.RFC3339TimeEncoder, EncodeLevel: zapcore.LowercaseLevelEncoder,
		})
		screen = safeCore{Core: zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(options.Screen)), level), redact: options.Redact}
	}
	return zap.New(zapcore.NewTee(screen, textCore(options.File, zapcore.DebugLevel, options.Redact)),
		// Or a full disk would add a complaint to every line on the screen.
		zap.ErrorOutput(zapcore.AddSync(io.Discard)))
}

func textCore(to io.Writer, level zapcore.Level, redact func(string) string) zapcore.Core {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "message", ConsoleSeparator: " ",
		EncodeTime: zapcore.TimeEncoderOfLayout("15:04:05"),
		EncodeLevel: func(level zapcore.Level, line zapcore.PrimitiveArrayEncoder) {
			if level >= zapcore.WarnLevel {
				line.AppendString(level.CapitalString())
			}
		},
	})
	return safeCore{Core: zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(to)), level), redact: redact, dropFields: true}
}

// safeCore cleans every message, whoever logs it.
type safeCore struct {
	zapcore.Core
	redact func(string) string
	// dropFields leaves out the step and hop, which a person reads from the lines above.
	dropFields bool
}

func (c safeCore) With(fields []zapcore.Field) zapcore.Core {
	if !c.dropFields {
		c.Core = c.Core.With(fields)
	}
	return c
}

func (c safeCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c safeCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = Plain(c.redact(entry.Message))
	if c.dropFields {
		fields = nil
	}
	return c.Core.Write(entry, fields)
}
