#compdef kops-safe-upgrade
{{- define "flags"}}{{range .}}
			'{{if .Repeats}}*{{end}}--{{.Name}}{{if .TakesValue}}={{end}}[{{.Usage}}]
			{{- if .TakesValue}}:{{.Placeholder}}:{{if .Words}}({{.Words}}){{else if .IsFile}}_files{{else if .IsDir}}_files -/{{else}} {{end}}{{end}}' \
{{- end}}
			'--help[show help]'{{end}}

_kops-safe-upgrade() {
	local -a commands=({{range .Commands}}
		'{{.Name}}:{{.Usage}}'{{end}}
	)
	local state command=${words[2,CURRENT-1][(r)({{range $i, $c := .Commands}}{{if $i}}|{{end}}{{.Name}}{{end}})]}
	case $command in
{{- range .Commands}}
	{{.Name}})
		_arguments '1: : '{{if eq .Name "completion"}} '2:shell:(bash zsh fish)'{{else if eq .Name "check-plan"}} '2:plan:_files'{{end}} \{{template "flags" .Flags}}
		;;
{{- end}}
	*)
		_arguments '1: :->command' '--version[print the version]' \{{template "flags" .Root.Flags}}
		[[ $state == command ]] && _describe command commands
		;;
	esac
}

# The file works both from fpath and sourced.
if [[ $funcstack[1] == _kops-safe-upgrade ]]; then
	_kops-safe-upgrade "$@"
else
	compdef _kops-safe-upgrade kops-safe-upgrade
fi
