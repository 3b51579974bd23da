# bash completion for kops-safe-upgrade
_kops_safe_upgrade() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command='' offers='' i
	# bash splits --flag=value into three words.
	if [[ $word == = ]]; then
		word=''
	elif [[ $previous == = ]]; then
		previous=${COMP_WORDS[COMP_CWORD - 2]}
	fi
	for ((i = 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		{{range $i, $c := .Commands}}{{if $i}} | {{end}}{{.Name}}{{end}}) command=${command:-${COMP_WORDS[i]}} ;;
		esac
	done

	COMPREPLY=()
	case $previous in
	-o) offers='text json' ;;
{{- range .Flags}}{{if .Words}}
	--{{.Name}}) offers='{{.Words}}' ;;
{{- else if or .IsFile .IsDir}}
	--{{.Name}}) compopt -o {{if .IsFile}}default{{else}}dirnames{{end}} 2>/dev/null ;;
{{- else if .TakesValue}}
	--{{.Name}}) ;;
{{- end}}{{end}}
	*)
		case $command:$word in
		completion:*) offers='bash zsh fish' ;;
		check-plan: | check-plan:[!-]*) compopt -o default 2>/dev/null ;;
		:-*) offers='{{range .Root.Flags}}--{{.Name}} {{end}}--help --version' ;;
		:*) offers='{{range .Commands}}{{.Name}} {{end}}--to' ;;
{{- range .Commands}}{{if .Flags}}
		{{.Name}}:*) offers='{{range .Flags}}--{{.Name}} {{end}}--help' ;;
{{- end}}{{end}}
		esac
		;;
	esac
	for i in $offers; do
		[[ $i == "$word"* ]] && COMPREPLY+=("$i")
	done
	return 0
}
complete -F _kops_safe_upgrade kops-safe-upgrade
