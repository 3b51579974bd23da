package iampolicy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/iampolicy"
)

func TestWidens(t *testing.T) {
	read := func(statements string) []iampolicy.Statement {
		read, err := iampolicy.Read([]byte(`{"Statement":[` + statements + `]}`))
		require.NoError(t, err)
		return read
	}
	allow := func(action, resource, rest string) string {
		return fmt.Sprintf(`{"Effect":"Allow","Action":%q,"Resource":[%q]%s}`, action, resource, rest)
	}
	const ours, deny = `,"Condition":{"StringEquals":{"a":"b"}}`, `{"Effect":"Deny","Action":"s3:GetObject","Resource":"*"}`
	own := read(allow("s3:Get*", "arn:aws:s3:::state/*", "") + "," + allow("kms:Decrypt", "*", ours))
	for _, c := range []struct {
		before, after string
		widens        bool
	}{
		{"", allow("s3:GetObject", "arn:aws:s3:::state/c/*", ""), false},
		{"", allow("kms:Decrypt", "*", `,"Condition": {"StringEquals": {"a": "b"}}`), false},
		{allow("ec2:*", "*", ""), "", false},
		{"", deny, false},
		{"", allow("s3:*", "*", ""), true},
		{"", allow("s3:Get*", "*", ""), true},
		{"", allow("kms:Decrypt", "*", ""), true},
		{"", `{"Effect":"Allow","NotAction":"iam:*","Resource":"*"}`, true},
		{deny, "", true},
	} {
		require.Equal(t, c.widens, iampolicy.Widens(read(c.before), read(c.after), own), "%+v", c)
	}
}
