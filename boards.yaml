# yaml-language-server: $schema=docs/boards.schema.json
#
# The benches of your lab. While none is listed, or this machine has never reached one, hil runs on its
# simulator. Uncomment the example, edit it, and check it with `hil doctor`.
#
# Paths are relative to this file. ${NAME} reads the environment. A board needs only a role and one way in.

benches:
#  rack1:
#    sdk:                                 # without it: commands and files, but no C calls
#      cc: arm-linux-gnueabihf-gcc        # the boards' compiler; flags are allowed
#      include: [sdk/include]
#      lib: [sdk/lib]
#      deploy: [sdk/lib/libmi_ipu.so]     # copied to the boards; leave out to test the boards' own
#    programs: {client: build/ipu_client, service: build/ipu_service}
#    models:                              # cascade is needed; the tests of the others skip without them
#      cascade: {file: m/cascade.img, input: m/cascade.input.bin, golden: m/cascade.golden.bin}
#      remote: {file: m/remote.img, input: m/remote.input.bin, golden: m/remote.golden.bin}
#      foreign: {file: m/foreign.img}     # compiled for another chip
#    boards:                              # EPs are numbered in this order
#      rc:
#        role: rc
#        ssh: {host: rc.lab.example, user: root, password: "${RC_PASSWORD}"}
#        serial: {port: /dev/serial/by-id/usb-rc, baud: 115200}   # also lets hil see kernel panics
#        setup: [insmod /lib/pcie.ko]     # run once after each boot
#        power: {on: pdu on 3, off: pdu off 3}                    # run on this host, to recover the bench
#        install:                         # how `--build DIR` gets onto the board: host, loader, board or put
#          - host: cp "${HIL_BUILD}/firmware.img" /srv/tftp/rc.img
#          - loader: run update_from_tftp
#      ep0:
#        role: ep
#        service: agent                   # or program (programs.service), or external
#        ssh: {host: ep0.lab.example, user: root, key: ~/.ssh/lab}
