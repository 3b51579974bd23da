package main

import (
	"io"

	"github.com/spf13/cobra"
	"k8s.io/kops/pkg/commands/commandutils"
)

// NewCmdToolboxInstanceSelector takes the place of a command that the lab's kops is built without.
func NewCmdToolboxInstanceSelector(commandutils.Factory, io.Writer) *cobra.Command {
	return &cobra.Command{Use: "instance-selector", Hidden: true}
}
