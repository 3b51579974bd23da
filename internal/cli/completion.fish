# fish completion for kops-safe-upgrade
{{- define "flag"}} -l {{.Name}} -d '{{.Usage}}'
	{{- if .Words}} -xa '{{.Words}}'{{else if .IsFile}} -rF{{else if .IsDir}} -xa '(__fish_complete_directories)'{{else if .TakesValue}} -x{{end}}
{{- end}}
set -l no_command 'not __fish_seen_subcommand_from{{range .Commands}} {{.Name}}{{end}}'
complete -c kops-safe-upgrade -f
complete -c kops-safe-upgrade -l help -d 'show help'
complete -c kops-safe-upgrade -n $no_command -l version -d 'print the version'
complete -c kops-safe-upgrade -n '__fish_seen_subcommand_from completion' -a 'bash zsh fish'
complete -c kops-safe-upgrade -n '__fish_seen_subcommand_from check-plan' -F
{{- range .Root.Flags}}
complete -c kops-safe-upgrade -n $no_command{{template "flag" .}}
{{- end}}
{{- range $command := .Commands}}
complete -c kops-safe-upgrade -n $no_command -a {{.Name}} -d '{{.Usage}}'
{{- range .Flags}}
complete -c kops-safe-upgrade -n '__fish_seen_subcommand_from {{$command.Name}}'{{template "flag" .}}
{{- end}}{{end}}
