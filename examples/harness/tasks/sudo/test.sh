set -ex
test "$(su dev -c 'sudo -n id -u')" = 0
su dev -c 'sudo -n cat /etc/shadow' | grep -q '^root:'
! su guest -c 'sudo -n true'
