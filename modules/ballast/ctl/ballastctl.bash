# shellcheck shell=bash
# Bash completion for ballastctl.

# Prints the balancers that the manager has, or with an argument that balancer's members. They come
# from the server, so only plain names get through, and none is ever given to compgen to expand.
_ballastctl_names() {
    "${line[0]/#\~/$HOME}" "${reach[@]}" --http-timeout 2s status "$@" 2>/dev/null | awk -v members=$# '
        /^balancer:/ { if (!members) print substr($1, 12); next }
        members && $1 ~ /:\/\// { name = $2 ~ /^[-*]$/ ? $1 : $2; sub(/\*$/, "", name); print name }
    ' | LC_ALL=C grep -x '[][:alnum:]_.:/@[-]\{1,\}'
}

_ballastctl_options() {
    printf '%s\n' --url --cacert --http-timeout --json --vhost --help --version
    case $1 in
    status | events | fleet) echo --watch ;;
    diff | export | forget | requests) ;;
    rollout) printf '%s\n' --reason --force --steps --interval --wait --timeout --abort ;;
    restart) printf '%s\n' --reason --wait --timeout ;;
    ?*) printf '%s\n' --force --reason --local ;;
    esac
    case $1 in
    disable) printf '%s\n' --wait --timeout --grace ;;
    drain) printf '%s\n' --wait --timeout --grace --idle ;;
    roll) printf '%s\n' --timeout --grace --idle --ready --resume ;;
    reset) echo --all ;;
    esac
    case $1 in
    drain | disable | enable | set | reset | roll) echo --group ;;
    esac
}

_ballastctl_candidates() {
    local words=() reach=() i
    for ((i = 1; i < ${#line[@]}; i++)); do
        case ${line[i]} in
        --)
            ((i + 1 < ${#line[@]})) || compgen -c -- "$current"
            return
            ;;
        --url | --cacert | --vhost | --http-timeout | --reason | --idle | --timeout | --ready | --grace | \
            --group | --steps | --interval)
            ((i + 1 < ${#line[@]})) || return
            [[ ${line[i]} != --@(url|cacert|vhost) ]] || reach+=("${line[@]:i:2}")
            ((i++))
            ;;
        --url=* | --cacert=* | --vhost=*) reach+=("${line[i]}") ;;
        -*) ;;
        *) words+=("${line[i]}") ;;
        esac
    done
    case $current,${#words[@]},${words[0]-} in
    -*) _ballastctl_options "${words[0]-}" ;;
    *,0,)
        printf '%s\n' status drain disable enable add remove restore sync set reset diff export \
            roll rollout restart events requests fleet forget
        ;;
    *,1,fleet | *,1,forget) ;;
    *,1,*) _ballastctl_names ;;
    *,2,drain | *,2,disable | *,2,enable | *,2,remove | *,2,set | *,2,reset)
        _ballastctl_names "${words[1]}"
        ;;
    esac
}

# COMP_WORDS splits a URL at its colons, so the line is split here, at spaces alone.
_ballastctl() {
    local typed=${COMP_LINE:0:COMP_POINT} line name
    local current=${typed##* }
    local kept=${current%"${current##*:}"}
    [[ $COMP_WORDBREAKS == *:* ]] || kept=
    read -ra line <<<"${typed%"$current"}"
    COMPREPLY=()
    while IFS= read -r name; do
        [[ $name != "$current"* ]] || COMPREPLY+=("${name#"$kept"}")
    done < <(_ballastctl_candidates)
}

complete -o default -F _ballastctl ballastctl
