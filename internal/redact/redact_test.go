package redact

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestKnownSecretsAreHiddenWhole(t *testing.T) {
	hide := New(6, "", "short", "opensesame", "opensesame-and-more")
	require.Equal(t, "short [hidden], [hidden]", hide("short opensesame-and-more, opensesame"))
}

func TestOurOwnTextLosesOnlyCredentials(t *testing.T) {
	const document = `{"key": "pod-failing", "configHash": "Zm9vYmFyQmF6UXV4Rm9vQmFyQmF6UXV4Rm9vQmFyQmE=", "image": "https://h:5000/a@sha256:ab", "message": "no usable AWS credentials: none found"}`
	require.Equal(t, document, New(6)(document))
	require.Equal(t, "redis://[hidden]@cache with [hidden]", New(6)("redis://:hunter2@cache with eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhYmMifQ.c2ln"))
}

func TestPasswordsOnCommandLinesAreHidden(t *testing.T) {
	for text, want := range map[string]string{
		`mysql -pSECRET`: `mysql -p[hidden]`,
		`/usr/bin/mysqladmin ping -uroot -p'a b' -s`:  `/usr/bin/mysqladmin ping -uroot -p[hidden] -s`,
		`exec ["mariadb-dump","-u","a","-pSECRET"]`:   `exec ["mariadb-dump","-u","a","-p[hidden]"]`,
		`exec ["app", "--password", "SECRET"]`:        `exec ["app", "--password", "[hidden]"]`,
		`app --token "a b" -v`:                        `app --token [hidden] -v`,
		`influx -password SECRET`:                     `influx -password [hidden]`,
		`sshpass -p SECRET ssh host`:                  `sshpass -p [hidden] ssh host`,
		`docker login -u a -p SECRET registry`:        `docker login -u a -p [hidden] registry`,
		`redis-cli -p 6379 -a SECRET ping`:            `redis-cli -p 6379 -a [hidden] ping`,
		`ldapsearch -x -w SECRET`:                     `ldapsearch -x -w [hidden]`,
		`sqlcmd -U sa -P SECRET`:                      `sqlcmd -U sa -P [hidden]`,
		`curl -fsu admin:SECRET localhost`:            `curl -fsu admin:[hidden] localhost`,
		`etcdctl --user=root:SECRET get a`:            `etcdctl --user=root:[hidden] get a`,
		`cannot open app:SECRET@tcp(db:3306)/shop`:    `cannot open app:[hidden]@tcp(db:3306)/shop`,
		"mysql -pSECRET\nmysql -h db -pOTHER -P 3306": "mysql -p[hidden]\nmysql -h db -p[hidden] -P 3306",
	} {
		require.Equal(t, want, Quoted(text))
	}
	for _, text := range []string{
		"mkdir -p /var/lib/mysql", "mysql -u root -p shop", "mysql --port=3306 --protocol tcp", "docker run -p 80:80 web",
		"cannot mount the service-account-token volume", "mysql-primary-0 is not ready",
	} {
		require.Equal(t, text, Quoted(text))
	}
}

func TestURLKeepsNoLoginOrQuery(t *testing.T) {
	require.Equal(t, "https://files/kubelet", URL("https://token@files/kubelet?signature=x"))
	require.Equal(t, "mirror/etcd@sha256:ab", URL("mirror/etcd@sha256:ab"))
	require.NotContains(t, URL("https://a:hunter 2@files/"), "hunter")
}
