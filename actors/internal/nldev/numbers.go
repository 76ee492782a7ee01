package nldev

// family is RDMA_NL_NLDEV, in the place that it has in a message's type.
const family = 5 << commandBits

const commandBits = 10

// command has the values of Linux's enum rdma_nldev_command.
type command uint16

const (
	cmdGet           command = 1
	cmdPortGet       command = 5
	cmdSysGet        command = 6
	cmdResGet        command = 9
	cmdResQPGet      command = 10
	cmdResCMIDGet    command = 11
	cmdResCQGet      command = 12
	cmdResMRGet      command = 13
	cmdResPDGet      command = 14
	cmdGetChardev    command = 15
	cmdStatGet       command = 17
	cmdResCtxGet     command = 22
	cmdResSRQGet     command = 23
	cmdStatGetStatus command = 24
)

// attr has the values of Linux's enum rdma_nldev_attr.
type attr = uint16

const (
	attrDevIndex                attr = 1
	attrDevName                 attr = 2
	attrPortIndex               attr = 3
	attrCapFlags                attr = 4
	attrNodeGUID                attr = 6
	attrSysImageGUID            attr = 7
	attrSubnetPrefix            attr = 8
	attrLID                     attr = 9
	attrSMLID                   attr = 10
	attrLMC                     attr = 11
	attrPortState               attr = 12
	attrPortPhysState           attr = 13
	attrDevNodeType             attr = 14
	attrResSummary              attr = 15
	attrResSummaryEntry         attr = 16
	attrResSummaryEntryName     attr = 17
	attrResSummaryEntryCurr     attr = 18
	attrResQP                   attr = 19
	attrResQPEntry              attr = 20
	attrResLQPN                 attr = 21
	attrResRQPN                 attr = 22
	attrResRQPSN                attr = 23
	attrResSQPSN                attr = 24
	attrResPathMigState         attr = 25
	attrResType                 attr = 26
	attrResState                attr = 27
	attrResPID                  attr = 28
	attrResCMID                 attr = 30
	attrResCMIDEntry            attr = 31
	attrResPS                   attr = 32
	attrResSrcAddr              attr = 33
	attrResDstAddr              attr = 34
	attrResCQ                   attr = 35
	attrResCQEntry              attr = 36
	attrResCQE                  attr = 37
	attrResUsecnt               attr = 38
	attrResMR                   attr = 40
	attrResMREntry              attr = 41
	attrResRKey                 attr = 42
	attrResLKey                 attr = 43
	attrResMRLen                attr = 45
	attrResPD                   attr = 46
	attrResPDEntry              attr = 47
	attrResLocalDMALKey         attr = 48
	attrNdevIndex               attr = 50
	attrNdevName                attr = 51
	attrResPDN                  attr = 60
	attrResCQN                  attr = 61
	attrResMRN                  attr = 62
	attrResCMIDN                attr = 63
	attrResCtxN                 attr = 64
	sysAttrNetnsMode            attr = 66
	attrDevProtocol             attr = 67
	attrChardevType             attr = 69
	attrChardevName             attr = 70
	attrChardevABI              attr = 71
	attrChardev                 attr = 72
	attrUverbsDriverID          attr = 73
	attrStatMode                attr = 74
	attrStatRes                 attr = 75
	attrStatHWCounters          attr = 80
	attrStatHWCounterEntry      attr = 81
	attrStatHWCounterEntryName  attr = 82
	attrStatHWCounterEntryValue attr = 83
	attrDevDIM                  attr = 84
	attrResCtx                  attr = 86
	attrResCtxEntry             attr = 87
	attrResSRQ                  attr = 88
	attrResSRQEntry             attr = 89
	attrResSRQN                 attr = 90
	attrMinRange                attr = 91
	attrMaxRange                attr = 92
	sysAttrCopyOnFork           attr = 93
	attrStatHWCounterIndex      attr = 94
)
