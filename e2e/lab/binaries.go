package lab

import "k8s.io/apimachinery/pkg/util/version"

// Binaries returns the directories that hold etcd, and the Kubernetes programs that stand in for each version.
func Binaries(versions ...string) ([]string, error) {
	dirs := []string{etcdTool.path("bin")}
	for _, text := range versions {
		v, err := version.ParseSemantic(text)
		if err != nil {
			return nil, err
		}
		programs, err := kubernetesTool(v)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, programs.path("bin"))
	}
	return dirs, nil
}
