package abi

import "strings"

// layout ties one of this package's structures to the kernel's.
type layout struct {
	value any
	// c is the body of a C structure whose only or first member is k.
	c string
	// fields pairs each named Go field with its C member, as Go=c. A member is
	// one of k unless it starts with a dot.
	fields string
}

// commandLayout adds a command's number and the least room for its response,
// as C expressions.
type commandLayout struct {
	layout
	code, response string
}

const (
	capFields = " Cap.SendWRs=max_send_wr Cap.RecvWRs=max_recv_wr Cap.SendSGEs=max_send_sge Cap.RecvSGEs=max_recv_sge" +
		" Cap.InlineBytes=max_inline_data"
	createQPFields = " UserHandle=user_handle PD=pd_handle SendCQ=send_cq_handle RecvCQ=recv_cq_handle SRQ=srq_handle" +
		" SignalAll=sq_sig_all Type=qp_type HasSRQ=is_srq" + capFields
	srqFields = " Attr.WRs=max_wr Attr.SGEs=max_sge Attr.Limit=srq_limit"
	// In these two, @ stands for the path to the run.
	numberFields = " @QKey=qkey @RecvPSN=rq_psn @SendPSN=sq_psn @DestQPN=dest_qp_num @Access=qp_access_flags"
	tuningFields = " @MaxRdAtomic=max_rd_atomic @MaxDestRdAtomic=max_dest_rd_atomic @MinRNRTimer=min_rnr_timer @Port=port_num" +
		" @AltPort=alt_port_num @AltTimeout=alt_timeout" +
		" @Timeout=timeout @RetryCount=retry_cnt @RNRRetry=rnr_retry"
	privateFields = " Private.Data=private_data Private.Len=private_data_len"
)

var settingsFields = under("Settings.Numbers.", numberFields) + under("Settings.Tuning.", tuningFields) +
	under("Settings.", " Dest=dest @PKeyIndex=pkey_index @State=qp_state @CurrentState=cur_qp_state @PathMTU=path_mtu"+
		" AltDest=alt_dest @AltPKeyIndex=alt_pkey_index @Migration=path_mig_state")

func verbsStruct(name string) string { return "struct ib_uverbs_" + name + " k;" }
func cmStruct(name string) string    { return "struct rdma_ucm_" + name + " k;" }

func verb(value Command, name, code, response, fields string) commandLayout {
	return commandLayout{layout{value, verbsStruct(name), fields}, "IB_USER_VERBS_CMD_" + code, response}
}

func cmCommand(value Command, name, code, response, fields string) commandLayout {
	return commandLayout{layout{value, cmStruct(name), fields}, "RDMA_USER_CM_CMD_" + code, response}
}

var verbLayouts = []commandLayout{
	verb(&GetContext{}, "get_context", "GET_CONTEXT", "CORE(get_context)", ""),
	verb(&QueryDevice{}, "query_device", "QUERY_DEVICE", "CORE(query_device)", ""),
	verb(&QueryDeviceEx{}, "ex_query_device", "FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE",
		"offsetof(struct ib_uverbs_ex_query_device_resp, odp_caps)", "CompMask=comp_mask Reserved=reserved"),
	verb(&QueryPort{}, "query_port", "QUERY_PORT", "CORE(query_port)", "Port=port_num"),
	verb(&AllocPD{}, "alloc_pd", "ALLOC_PD", "CORE(alloc_pd)", ""),
	verb(&DeallocPD{}, "dealloc_pd", "DEALLOC_PD", "0", "PD=pd_handle"),
	verb(&CreateAH{}, "create_ah", "CREATE_AH", "WITH_RXE(create_ah)", "UserHandle=user_handle PD=pd_handle Address=attr"),
	verb(&DestroyAH{}, "destroy_ah", "DESTROY_AH", "0", "AH=ah_handle"),
	verb(&RegMR{}, "reg_mr", "REG_MR", "CORE(reg_mr)", "Addr=start Length=length IOVA=hca_va PD=pd_handle Access=access_flags"),
	verb(&DeregMR{}, "dereg_mr", "DEREG_MR", "0", "MR=mr_handle"),
	verb(&CreateChannel{}, "create_comp_channel", "CREATE_COMP_CHANNEL", "CORE(create_comp_channel)", ""),
	verb(&CreateCQ{}, "create_cq", "CREATE_CQ", "WITH_RXE(create_cq)", "UserHandle=user_handle Entries=cqe Vector=comp_vector ChannelFD=comp_channel"),
	verb(&DestroyCQ{}, "destroy_cq", "DESTROY_CQ", "CORE(destroy_cq)", "CQ=cq_handle"),
	verb(&CreateQP{}, "create_qp", "CREATE_QP", "WITH_RXE(create_qp)", createQPFields),
	verb(&QueryQP{}, "query_qp", "QUERY_QP", "CORE(query_qp)", "QP=qp_handle Mask=attr_mask"),
	verb(&ModifyQP{}, "modify_qp", "MODIFY_QP", "0", "QP=qp_handle Mask=attr_mask Settings.Drain=en_sqd_async_notify"+settingsFields),
	verb(&DestroyQP{}, "destroy_qp", "DESTROY_QP", "CORE(destroy_qp)", "QP=qp_handle"),
	verb(&CreateCQEx{}, "ex_create_cq", "FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_CQ", "CORE(ex_create_cq) + sizeof(struct rxe_create_cq_resp)",
		"UserHandle=user_handle Entries=cqe Vector=comp_vector ChannelFD=comp_channel CompMask=comp_mask Flags=flags"),
	verb(&CreateQPEx{}, "ex_create_qp", "FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_QP", "CORE(ex_create_qp) + sizeof(struct rxe_create_qp_resp)",
		"CompMask=comp_mask Flags=create_flags"+strings.ReplaceAll(createQPFields, " ", " Base.")),
	verb(&ResizeCQ{}, "resize_cq", "RESIZE_CQ", "WITH_RXE(resize_cq)", "CQ=cq_handle Entries=cqe"),
	verb(&AllocMW{}, "alloc_mw", "ALLOC_MW", "CORE(alloc_mw)", "PD=pd_handle Type=mw_type"),
	verb(&DeallocMW{}, "dealloc_mw", "DEALLOC_MW", "0", "MW=mw_handle"),
	verb(&AttachMulticast{}, "attach_mcast", "ATTACH_MCAST", "0", "Group=gid QP=qp_handle LID=mlid"),
	verb(&DetachMulticast{}, "detach_mcast", "DETACH_MCAST", "0", "Group=gid QP=qp_handle LID=mlid"),
	verb(&CreateSRQ{}, "create_srq", "CREATE_SRQ", "WITH_RXE(create_srq)", "UserHandle=user_handle PD=pd_handle"+srqFields),
	verb(&CreateTypedSRQ{}, "create_xsrq", "CREATE_XSRQ", "WITH_RXE(create_srq)", "UserHandle=user_handle Type=srq_type PD=pd_handle"+srqFields),
	{
		layout{&ModifySRQ{}, verbsStruct("modify_srq") + "struct rxe_modify_srq_cmd rxe;", "SRQ=srq_handle Mask=attr_mask WRs=max_wr Limit=srq_limit"},
		"IB_USER_VERBS_CMD_MODIFY_SRQ", "sizeof(struct mminfo)",
	},
	verb(&QuerySRQ{}, "query_srq", "QUERY_SRQ", "CORE(query_srq)", "SRQ=srq_handle"),
	verb(&DestroySRQ{}, "destroy_srq", "DESTROY_SRQ", "CORE(destroy_srq)", "SRQ=srq_handle"),
}

var cmLayouts = []commandLayout{
	cmCommand(&CreateID{}, "create_id", "CREATE_ID", "sizeof(struct rdma_ucm_create_id_resp)", "UserHandle=uid Space=ps Type=qp_type"),
	cmCommand(&DestroyID{}, "destroy_id", "DESTROY_ID", "sizeof(struct rdma_ucm_destroy_id_resp)", "ID=id"),
	cmCommand(&Bind{}, "bind_ip", "BIND_IP", "0", "Addr=addr ID=id"),
	cmCommand(&ResolveAddr{}, "resolve_ip", "RESOLVE_IP", "0", "Source=src_addr Dest=dst_addr ID=id TimeoutMS=timeout_ms"),
	cmCommand(&ResolveRoute{}, "resolve_route", "RESOLVE_ROUTE", "0", "ID=id TimeoutMS=timeout_ms"),
	cmCommand(&QueryRoute{}, "query", "QUERY_ROUTE", "offsetof(struct rdma_ucm_query_route_resp, ibdev_index)", "ID=id"),
	cmCommand(&Connect{}, "connect", "CONNECT", "0", "Param=conn_param ID=id ECE=ece"),
	cmCommand(&Listen{}, "listen", "LISTEN", "0", "ID=id Backlog=backlog"),
	cmCommand(&Accept{}, "accept", "ACCEPT", "0", "UserHandle=uid Param=conn_param ID=id ECE=ece"),
	cmCommand(&Reject{}, "reject", "REJECT", "0", "ID=id Len=private_data_len Reason=reason Data=private_data"),
	cmCommand(&Disconnect{}, "disconnect", "DISCONNECT", "0", "ID=id"),
	cmCommand(&InitQPAttr{}, "init_qp_attr", "INIT_QP_ATTR", "sizeof(struct ib_uverbs_qp_attr)", "ID=id State=qp_state"),
	cmCommand(&GetEvent{}, "get_event", "GET_EVENT", "offsetof(struct rdma_ucm_event_resp, reserved)", ""),
	cmCommand(&SetOption{}, "set_option", "SET_OPTION", "0", "ID=id Level=level Name=optname Length=optlen"),
	cmCommand(&Notify{}, "notify", "NOTIFY", "0", "ID=id Event=event"),
	cmCommand(&JoinMulticast{}, "join_ip_mcast", "JOIN_IP_MCAST", "sizeof(struct rdma_ucm_create_id_resp)", "UserHandle=uid Addr=addr ID=id"),
	cmCommand(&LeaveMulticast{}, "destroy_id", "LEAVE_MCAST", "sizeof(struct rdma_ucm_destroy_id_resp)", "Membership=id"),
	cmCommand(&MigrateID{}, "migrate_id", "MIGRATE_ID", "sizeof(struct rdma_ucm_migrate_resp)", "ID=id"),
}

const addressFields = "DLID=dlid SL=sl SrcPathBits=src_path_bits StaticRate=static_rate Global=is_global Port=port_num"

var otherLayouts = []layout{
	{&verbHeader{}, verbsStruct("cmd_hdr"), "Code=command In=in_words Out=out_words"},
	{&extendedHeader{}, verbsStruct("ex_cmd_hdr"), "Pointer=response ProviderIn=provider_in_words ProviderOut=provider_out_words Reserved=cmd_hdr_reserved"},
	{&cmHeader{}, cmStruct("cmd_hdr"), "Code=cmd In=in Out=out"},
	{&AsyncRecord{}, verbsStruct("async_event_desc"), "Element=element Event=event_type"},
	{&RingPlace{}, "struct mminfo k;", "Offset=offset Size=size"},
	{&AddressAttr{}, verbsStruct("ah_attr"), addressFields +
		" DGID=grh.dgid FlowLabel=grh.flow_label SGIDIndex=grh.sgid_index HopLimit=grh.hop_limit TrafficClass=grh.traffic_class"},
	{&Dest{}, verbsStruct("qp_dest"), "Head." + addressFields +
		" Head.DGID=dgid Head.FlowLabel=flow_label SGIDIndex=sgid_index HopLimit=hop_limit TrafficClass=traffic_class"},

	{&ContextResponse{}, verbsStruct("get_context_resp"), "AsyncFD=async_fd Vectors=num_comp_vectors"},
	{&HandleResponse{}, verbsStruct("alloc_pd_resp"), "Handle=pd_handle"},
	{&HandleResponse{}, verbsStruct("create_comp_channel_resp"), "Handle=fd"},
	{&HandleResponse{}, cmStruct("create_id_resp"), "Handle=id"},
	{&AHResponse{}, verbsStruct("create_ah_resp") + "struct rxe_create_ah_resp rxe;", "AH=ah_handle Number=.rxe.ah_num"},
	{&MRResponse{}, verbsStruct("reg_mr_resp"), "MR=mr_handle LKey=lkey RKey=rkey"},
	{&CQResponse{}, verbsStruct("create_cq_resp") + "struct rxe_create_cq_resp rxe;", "CQ=cq_handle Entries=cqe Ring=.rxe.mi"},
	{&DestroyCQResponse{}, verbsStruct("destroy_cq_resp"), "CompletionEvents=comp_events_reported AsyncEvents=async_events_reported"},
	{&CreateQPResponse{}, verbsStruct("create_qp_resp") + "struct rxe_create_qp_resp rxe;",
		"QP=qp_handle QPN=qpn RecvRing=.rxe.rq_mi SendRing=.rxe.sq_mi" + capFields},
	{&CQExResponse{}, verbsStruct("ex_create_cq_resp") + "struct rxe_create_cq_resp rxe;",
		"CQ=base.cq_handle Entries=base.cqe Length=response_length Ring=.rxe.mi"},
	{&CreateQPExResponse{}, verbsStruct("ex_create_qp_resp") + "struct rxe_create_qp_resp rxe;",
		"QP=base.qp_handle QPN=base.qpn Length=response_length RecvRing=.rxe.rq_mi SendRing=.rxe.sq_mi" + strings.ReplaceAll(capFields, "=", "=base.")},
	{&ResizeCQResponse{}, verbsStruct("resize_cq_resp") + "struct rxe_resize_cq_resp rxe;", "Entries=cqe Ring=.rxe.mi"},
	{&MWResponse{}, verbsStruct("alloc_mw_resp"), "MW=mw_handle Key=rkey"},
	{&CreateSRQResponse{}, verbsStruct("create_srq_resp") + "struct rxe_create_srq_resp rxe;", "SRQ=srq_handle WRs=max_wr SGEs=max_sge Ring=.rxe.mi"},
	{&SRQResponse{}, verbsStruct("query_srq_resp"), srqFields},
	{&EventsResponse{}, verbsStruct("destroy_srq_resp"), "Events=events_reported"},
	{&EventsResponse{}, verbsStruct("destroy_qp_resp"), "Events=events_reported"},
	{&EventsResponse{}, cmStruct("destroy_id_resp"), "Events=events_reported"},
	{&EventsResponse{}, cmStruct("migrate_resp"), "Events=events_reported"},
	{&QPResponse{}, verbsStruct("query_qp_resp"), "SignalAll=sq_sig_all Settings.Drain=sq_draining" + capFields + settingsFields},
	{&QPAttrResponse{}, verbsStruct("qp_attr"), "Mask=qp_attr_mask State=qp_state PathMTU=path_mtu Address=ah_attr PKeyIndex=pkey_index" +
		" AltAddress=alt_ah_attr AltPKeyIndex=alt_pkey_index Migration=path_mig_state" +
		under("Numbers.", numberFields) + under("Tuning.", tuningFields)},
	{&DeviceResponse{}, verbsStruct("query_device_resp"), `Firmware=fw_ver NodeGUID=node_guid SystemGUID=sys_image_guid
		MaxMRSize=max_mr_size PageSizes=page_size_cap Vendor=vendor_id Part=vendor_part_id Hardware=hw_ver MaxQPs=max_qp
		MaxWRs=max_qp_wr Flags=device_cap_flags MaxSGEs=max_sge MaxReadSGEs=max_sge_rd MaxCQs=max_cq MaxCQEntries=max_cqe
		MaxMRs=max_mr MaxPDs=max_pd MaxQPRdAtom=max_qp_rd_atom MaxResRdAtom=max_res_rd_atom MaxQPInitRdAtom=max_qp_init_rd_atom
		Atomics=atomic_cap MaxAHs=max_ah MaxPKeys=max_pkeys AckDelay=local_ca_ack_delay Ports=phys_port_cnt
		MaxWindows=max_mw MaxGroups=max_mcast_grp MaxGroupQPs=max_mcast_qp_attach MaxMembers=max_total_mcast_qp_attach
		MaxSRQs=max_srq MaxSRQWRs=max_srq_wr MaxSRQSGEs=max_srq_sge`},
	{&DeviceExResponse{}, verbsStruct("ex_query_device_resp"), `DeviceResponse=base Length=response_length AllFlags=device_cap_flags_ex
		Paging=odp_caps.general_caps PagingRC=odp_caps.per_transport_caps.rc_odp_caps PagingUC=odp_caps.per_transport_caps.uc_odp_caps
		PagingUD=odp_caps.per_transport_caps.ud_odp_caps`},
	{&PortResponse{}, verbsStruct("query_port_resp"), `Capabilities=port_cap_flags MaxMessage=max_msg_sz GIDs=gid_tbl_len
		PKeys=pkey_tbl_len LID=lid State=state MaxMTU=max_mtu MTU=active_mtu VirtualLanes=max_vl_num Width=active_width
		Speed=active_speed Physical=phys_state LinkLayer=link_layer Flags=flags`},

	{&ECE{}, cmStruct("ece"), "Vendor=vendor_id Options=attr_mod"},
	{&ConnParam{}, cmStruct("conn_param"), `QPN=qp_num QKey=qkey SRQ=srq ResponderResources=responder_resources
		InitiatorDepth=initiator_depth FlowControl=flow_control RetryCount=retry_count RNRRetryCount=rnr_retry_count
		Valid=valid` + privateFields},
	{&DatagramParam{}, cmStruct("ud_param"), "QPN=qp_num QKey=qkey Address=ah_attr" + privateFields},
	{&CMEvent{}, cmStruct("event_resp"), "UserHandle=uid ID=id Type=event Status=status Param=param ECE=ece"},
	{&RouteResponse{}, cmStruct("query_route_resp"),
		"NodeGUID=node_guid Path=ib_route[0] Source=src_addr Dest=dst_addr Paths=num_paths Port=port_num DeviceIndex=ibdev_index"},
	{&PathRecord{}, "struct ib_user_path_rec k;", `DGID=dgid SGID=sgid DLID=dlid SLID=slid FlowLabel=flow_label
		Reversible=reversible MTU=mtu PKey=pkey HopLimit=hop_limit TrafficClass=traffic_class Paths=numb_path SL=sl
		MTUSelector=mtu_selector RateSelector=rate_selector Rate=rate LifetimeSelector=packet_life_time_selector
		PacketLifetime=packet_life_time`},
}
